<annotation>
<filename>val03.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>3</xmin><ymin>18</ymin><xmax>38</xmax><ymax>45</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>76</xmin><ymin>29</ymin><xmax>113</xmax><ymax>76</ymax></bndbox></object>
</annotation>
